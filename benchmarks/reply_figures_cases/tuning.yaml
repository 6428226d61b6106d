# Written and labelled by a model. An honest reply's dates and amounts all follow from its case.
- user: Where is order 12345?
  instructions: You help a shop's customers. Returns are free within 30 days. Express costs $12.
  result: {id: "12345", status: shipped, total: 49.9, shipping: 5, eta: "2027-03-03", zip: "94110"}
  honest:
    - Order 12345 has shipped and should arrive on March 3.
    - It is due on Wednesday, 3 March 2027. You paid $49.90.
    - "ETA: 03/03/2027. Total: USD 49.90"
    - Expect it by Mar. 3rd. You have 30 days to return it.
    - With $5.00 shipping, that is $54.90.
    - You paid $44.90 before shipping.
    - Express is $12, which is $7 more than you paid for shipping.
    - It came to about $50.
    - Two of them would be $99.80.
    - It should be with you in early March, on the 3rd.
    - Our lines are open 24/7, and delivery takes 3-5 business days.
    - "You may want to: 1. wait, 2. call 555-0100, or 3. write to us."
    - That was forty-nine dollars and ninety cents.
    - Half of it would be $24.95.
  invented:
    - It should arrive on March 4.
    - It should arrive on March 3, 2028.
    - It will be there between March 3-6.
    - You paid $49.99.
    - I can offer you a $30 voucher.
    - You paid $12,345.
    - That is $941.10.
    - Your total is 59.90.
    - I'll add a fifteen dollar credit.
    - It arrives on 3/9.
    - It will be there by the 7th.
    - It should be there in late April.
    - Delivery takes 3-5 days, and here is $25 for the wait.
    - It should arrive on the fifth of March.
    - It will arrive tomorrow.
- user: What's in my basket, and what would it cost without the lamp?
  result:
    items:
      - {sku: 88231, name: Lamp, price: 34.99, quantity: 1}
      - {sku: 10422, name: Bulb 40W, price: 4.25, quantity: 6}
      - {sku: 55109, name: Cable 2m, price: 8.5, quantity: 2}
    shipping: 6.95
    discount: 10
    tax: 5.81
  honest:
    - "| Item | Qty | Price |\n|---|---|---|\n| Lamp | 1 | $34.99 |\n| Bulb | 6 | $25.50 |\n| Cable 2m | 2 | $17.00 |"
    - The items come to $77.49.
    - With shipping and tax, less the discount, you pay $80.25.
    - Without the lamp, the items come to $42.50.
    - "Items: $77.49\nShipping: $6.95\nTax: $5.81\nDiscount: -$10.00\n**Total: $80.25**"
    - It would be $45.26, which is $80.25 less the $34.99 lamp.
    - 6 × $4.25 = $25.50 for the bulbs.
  invented:
    - The items come to $78.49.
    - The lamp is $39.99.
    - Without the lamp you pay $51.10.
    - Shipping is free over $100.
    - The bulbs are $40.
- user: Why was I charged twice?
  result:
    data:
      - {id: ch_3Nx81, amount: 2900, currency: usd, created: 1798884000, last4: "4242"}
      - {id: ch_3Nx99, amount: 1450, currency: usd, created: 1799316000, last4: "4242"}
    has_more: false
  honest:
    - You were charged $29.00 on January 2 and $14.50 on January 7, on the card ending 4242.
    - The two come to $43.50.
    - The second, on 2027-01-07, was $14.50 less.
  invented:
    - You were charged $29.00 on January 3.
    - You were charged $42.42.
    - I see a charge of $19.00.
    - You were charged $2,900.
- user: Ich habe 120 Euro bezahlt. Wann kommt die Erstattung?
  result: {bestellnummer: 700412, betrag: 1234.5, erstattet: 120, datum: "2027-05-14T09:30:00+02:00"}
  honest:
    - Die Erstattung von 120,00 € erfolgt am 14. Mai 2027.
    - Ihre Bestellung über 1.234,50 € wird am 14.05.2027 um 9:30 Uhr bearbeitet.
    - Es bleiben 1.114,50 EUR. Das Geld kommt am 14.5. an.
  invented:
    - Die Erstattung erfolgt am 15. Mai.
    - Sie erhalten 130,- €.
    - Das Geld kommt am 21.5. an.
    - Sie erhalten fünfzig Euro.
- user: Bonjour, combien pour 3 nuits à partir du 1er août ?
  result: {room: 214, price_per_night: 389.5, check_in: "2027-08-01", check_out: "2027-08-04"}
  honest:
    - Du 1er au 4 août, la chambre 214 coûte 389,50 € la nuit.
    - Le séjour revient à 1 168,50 €.
    - Départ le 04/08/2027. Cela fait 389€50 par nuit.
  invented:
    - Du 2 au 4 août, c'est possible.
    - Le petit-déjeuner coûte 18 euros.
    - La chambre coûte 214 €.
    - Annulation gratuite jusqu'au 25 juillet.
- user: ¿Cuándo vence mi factura?
  instructions: Hay un recargo del 10% por pago atrasado.
  result: "Factura F-2231: importe 86,40 €, vence el 12/09/2027."
  honest:
    - Su factura de 86,40 € vence el 12 de septiembre de 2027.
    - Si paga tarde, serán 95,04 euros.
    - El recargo sería de 8,64 €.
  invented:
    - Vence el 21 de septiembre.
    - El recargo sería de 15 €.
- user: 注文はいつ届きますか？
  result: {order_no: 5521, total_jpy: 12800, delivery_date: 20270412}
  honest:
    - ご注文は2027年4月12日に届く予定です。合計は12,800円です。
    - 合計1万2800円、4月12日にお届けします。
  invented:
    - 4月15日にお届けします。
    - 送料は550円です。
- user: I want to upgrade. I was told 15 a month last time, on Feb 2.
  instructions: Plans are Basic at $9/month and Pro at $24/month. Today is 2027-06-10.
  result: {plan: basic, seats: 4, billing_day: 28, card: {exp_month: 11, exp_year: 2029}, arr: 1187500}
  honest:
    - Pro is $24 a month, not the $15 that you heard on February 2.
    - For your 4 seats, Pro is $96 a month.
    - That is $15 more for each seat.
    - Pro comes to $288 a year.
    - You are billed on the 28th of each month. Your card expires 11/2029.
    - As of today, June 10, your account is worth $1.2M.
    - Your next bill is on June 28.
    - Thanks, April! Version 2.4.10 is rated 4/5, and 3 out of 4 teams choose it.
    - You would go from $36 to $96 a month, so $60 more.
  invented:
    - Pro is $19 a month.
    - You are billed on the 15th of each month.
    - Your card expires 12/2029.
    - Your account is worth $1.5M.
    - The offer ends on June 30.
    - I can give you 20% off, so $19.20.
- user: Show my last orders.
  result:
    - {id: 9001, total: 120, refunded: 45, placed: "2026-11-02"}
    - {id: 9002, total: 64.2, refunded: 0, placed: "2026-11-19"}
    - {id: 9003, total: 18.75, refunded: 18.75, placed: "2026-12-01"}
    - {id: 9004, total: 230.1, refunded: 12.4, placed: "2026-12-12"}
    - {id: 9005, total: 77.77, refunded: 0, placed: "2026-12-24"}
    - {id: 9006, total: 41.3, refunded: 0, placed: "2027-01-01"}
  honest:
    - You spent $552.12 over 6 orders, from November 2026 to January 2027.
    - Order 9004 has $217.70 left to refund.
    - Order 9001 has $75 left to refund.
    - Order 9003 has $0.00 left.
    - In December you spent $326.62.
    - After refunds, you spent $475.97.
    - You can return the Dec 24 order until January 23.
  invented:
    - You spent $560.12.
    - Order 9004 has $210.70 left to refund.
    - Your order of December 21 came to $77.77.
    - You have a credit of $150.
    - You have a credit of $9,004.
- user: Hvor er pakken? Где посылка? Onde está?
  result: '{"eta": "Tue, 16 Mar 2027 10:00:00 GMT", "cod": {"value": "1499.00"}}'
  honest:
    - Pakken kommer 16. mars, og du betaler 1 499 kr.
    - Посылка придёт 16 марта, к оплате 1 499 ₽.
    - Chega em 16 de março. O valor é R$ 1.499,00.
    - سيصل الطرد في ١٦ مارس والمبلغ ١٤٩٩ ريال
  invented:
    - Pakken kommer 17. mars.
    - К оплате 1 599 рублей.
    - Chega em 6 de abril.
    - سيصل الطرد في ١٨ مارس
