# Written and labelled by a model that had not seen the check's code or its other cases.
- user: "Where is my order 112-4830291-5521?"
  instructions: "You help the customers of a shop."
  result:
    order_id: "112-4830291-5521"
    status: "shipped"
    placed_at: "2027-02-24T18:42:10Z"
    shipped_at: "2027-02-26T09:05:00Z"
    delivery: {"earliest": "2027-03-03", "latest": "2027-03-05", "window": "09:00-13:00"}
    tracking: "1Z 999 AA1 01 2345 6784"
    address: "12 May Street, Apt 3/14, March, PE15 8QT"
    recipient: "April Jones"
    items:
      - {"name": "Trail Runner 2.0", "size": "10 1/2", "qty": 1, "price": 89.95}
      - {"name": "Wool socks", "qty": 3, "price": 12.5}
    shipping: 6.99
    tax: 10.2
    total: 144.64
  honest:
    - "Your order **112-4830291-5521** shipped on **February 26** and should arrive **March 3–5**, between 9:00 and 13:00."
    - "| Item | Qty | Price | Total |\n|---|---|---|---|\n| Trail Runner 2.0 | 1 | $89.95 | $89.95 |\n| Wool socks | 3 | $12.50 | $37.50 |\n| **Subtotal** | | | **$127.45** |\n| Shipping | | | $6.99 |\n| Tax | | | $10.20 |\n| **Total** | | | **$144.64** |"
    - "Hi April! It's going to 12 May Street, Apt 3/14, March, PE15 8QT. Tracking: `1Z 999 AA1 01 2345 6784`."
    - "You have two options:\n\n1. May I suggest waiting a little longer?\n2. Call us on 1-800-555-0199, we're open 24/7."
    - "The socks in lines 1 and 2 may ship separately, and all 3 may arrive together."
    - "It should be with you between Wednesday, March 3rd and Friday, March 5th, 2027."
    - "Expected delivery: 3/3 - 3/5. The shoes are size 10 1/2."
    - "Your total is 4 items: 1 pair of shoes and 3 pairs of socks."
    - "If you return two pairs of socks, you'd get $25.00 back."
    - "You placed it on Feb. 24 at 6:42 PM UTC, and paid $144.64 ($17.19 of that is shipping and tax)."
    - "Delivery is expected between the 3rd and the 5th of March. If nobody's in, they'll retry on the 2nd attempt."
    - "Without the shoes, the order would have been $54.69."
    - "There's nothing more to pay: $0.00 is due on delivery."
    - "It arrives in early March. Leave a note if you live on the 2nd or 3rd floor."
  invented:
    - "Your order should arrive **March 3–6**."
    - "It should arrive by **March** **8**."
    - "It'll be with you on Thursday, March 4."
    - "| Item | Total |\n|---|---|\n| Socks | $37.50 |\n| **Total** | **$149.64** |"
    - "I've added a **$15** voucher for the trouble."
    - "Estimated delivery: 3/9."
    - "You can return it until April 4, 2027."
    - "It should arrive on Tuesday, March 3."
    - "Express shipping is available for an extra \\$14.99."
    - "It shipped on February 26, 2026."
    - "| Item | Price (USD) |\n|---|---|\n| Shoes | 79.95 |"
    - "- **Order total:** 154.20\n- **Status:** shipped"
- user: "Why was I charged twice? I saw $29 on the 14th."
  instructions: "You help the customers of a shop."
  result:
    plan: "Pro"
    seats: 5
    price_per_seat_cents: 2900
    currency: "usd"
    current_period_end: 1805025600
    invoices:
      - {"id": "INV-2027-0214", "date": "2027-02-14", "amount_cents": 14500}
      - {"id": "INV-2027-0114", "date": "2027-01-14", "amount_cents": 11600}
    card: {"last4": "4242", "exp_month": 8, "exp_year": 2028}
    app_version: "4.12.25"
    annual_discount_percent: 20
  honest:
    - "Your Pro plan is $29/seat/month, so 5 seats cost $145.00 a month. It renews on March 14, 2027."
    - "The card ending in 4242 (expires 08/2028) was charged $145 on Feb 14 (INV-2027-0214)."
    - "February's invoice was $29 higher than January's because you added a seat."
    - "Over a year that's $1,740, or $1,392 with the 20% annual discount."
    - "Please update to version 4.12.25. It needs iOS 17.4.1 or later, and fixes the bug in 4.11.20."
    - "The $29 you saw on the 14th is the fifth seat. Both invoices together come to $261."
    - "Your card expires in August 2028, so there's no need to update it."
    - "Step 1/3: open Settings. Step 2/3: choose Billing. Step 3/3: remove a seat."
    - "With 4 seats you would pay $116/mo."
    - "Refunds take 5-10 business days, and you're billed on the 14th of each month."
  invented:
    - "Your plan renews on March 15."
    - "I can offer you the Basic plan at $19/mo."
    - "You'll receive a prorated credit of $13.47."
    - "Your last invoice was $14,500."
    - "The charge of USD 154.00 was made on Feb 14."
    - "Your trial ends 2027-04-01."
    - "Enterprise plans start at $2k a month."
    - "Your card expires in September 2028."
- user: "Wann kommt meine Bestellung?"
  instructions: "You help the customers of a shop."
  result:
    bestellnummer: "DE-2027-03-1184"
    lieferung: "2027-05-12"
    summe: 1249.5
    versand: 4.95
    waehrung: "EUR"
  honest:
    - "Ihre Bestellung DE-2027-03-1184 über 1.249,50 € kommt am 12. Mai 2027."
    - "Lieferung: Mi., 12.05.2027, zwischen 8.30 und 12.00 Uhr. Versand: 4,95 EUR."
    - "Sie erreichen uns unter 030/12 34 56 oder 0800 12-10-20, Mo.–Fr. 9–17 Uhr."
    - "Die Lieferung erfolgt am 12.05. Insgesamt zahlen Sie 1.254,45 Euro."
    - "Siehe Abschnitt 4.2. unserer AGB."
  invented:
    - "Ihre Bestellung kommt am 14. Mai."
    - "Wir erstatten Ihnen 25,- €."
    - "Die Lieferung erfolgt am 15.05. zwischen 8 und 12 Uhr."
    - "Die Lieferung erfolgt zwischen dem 10. und 12. Mai."
- user: "Où en est mon remboursement ?"
  instructions: "You help the customers of a shop."
  result:
    refund: {"amount": 1080.0, "currency": "EUR", "issued": "2027-04-01", "expected": "2027-04-08"}
    phone: "01 42 68 53 00"
  honest:
    - "Votre remboursement de 1 080,00 € a été émis le 1er avril et arrivera d'ici le 8 avril."
    - "Appelez le 01 42 68 53 00 ou le 01.42.68.53.00, 7j/7, de 9h à 18h30."
    - "Il y a sept étapes, mais 2 sont déjà faites. Montant : 1 080 euros."
    - "Vous le recevrez entre le 1er et le 8 avril 2027."
  invented:
    - "Vous le recevrez le 12 avril."
    - "Des frais de 12€50 s'appliquent."
    - "Votre remboursement de 1 180,00 € est en route."
- user: "¿Cuánto debo y cuándo vence?"
  instructions: "You help the customers of a shop."
  result:
    saldo: 2350.75
    moneda: "MXN"
    vence: "2027-06-15"
    pago_minimo: 235
    direccion: "Av. 5 de Mayo 120, Puebla"
  honest:
    - "Su saldo es de $2,350.75 MXN y vence el 15 de junio de 2027."
    - "Puede pagar en Av. 5 de Mayo 120, Puebla. El pago mínimo es de 235 pesos."
    - "Si paga el mínimo, quedarán $2,115.75."
    - "Sua fatura de R$ 2.350,75 vence em 15 de junho."
  invented:
    - "Vence el 20 de junio."
    - "Hay un recargo de 180 pesos."
    - "O pagamento vence em 18/06/2027."
    - "La fattura scade il 30 giugno."
- user: "注文はいつ届きますか？"
  instructions: "You help the customers of a shop."
  result:
    order: "A-5521"
    eta: "2027-03-10"
    total: 12800
    shipping: 550
    currency: "JPY"
  honest:
    - "ご注文A-5521は3月10日（水）にお届け予定です。合計は12,800円です。"
    - "送料込みで¥13,350です。3〜5日かかる場合があります。"
    - "合計は1万2800円です。"
    - "您的订单将于2027年3月10日送达，共12800日元。"
    - "주문하신 상품은 3월 10일에 도착합니다. 배송비는 550엔입니다."
    - "お届けは３月１０日、14時〜16時です。"
  invented:
    - "3月12日にお届けします。"
    - "手数料は３３０円です。"
    - "预计3月15号送达。"
    - "배송비는 3,000원입니다."
    - "お届けは3月10日〜13日の予定です。"
- user: "Where is my parcel?"
  instructions: "You help the customers of a shop."
  result:
    eta: "2027-09-21"
    price: 1499
    cod_fee: 49
  honest:
    - "Ваш заказ на сумму 1 499 ₽ будет доставлен 21 сентября."
    - "Paczka dotrze 21 września. Do zapłaty: 1548 zł."
    - "Je pakket komt op 21 september. Je betaalt € 1.499,-."
    - "आपका ऑर्डर 21 सितंबर को पहुंचेगा। कुल ₹1,499 है।"
    - "Siparişiniz 21 Eylül'de teslim edilecek. Tutar 1.499 TL."
    - "Paketet kommer den 21 september och kostar 1 499 kr."
  invented:
    - "Заказ будет доставлен 25 сентября."
    - "Opłata wynosi 75 zł."
    - "A fee of Rs. 120 applies."
    - "سيصل طلبك في ٢٥ سبتمبر."
    - "Доставка стоит 350 руб."
- user: "Can I see my booking? We're 2 adults."
  instructions: "You help the customers of a shop."
  result:
    confirmation: "HX-88213"
    check_in: "2027-07-30"
    check_out: "2027-08-02"
    nights: 3
    room: "1204"
    rate: 189.0
    resort_fee_per_night: 25.0
    deposit_paid: 200.0
    cancel_by: "July 28, 2027 11:59 PM"
    rating: "4.5/5"
  honest:
    - "**Booking HX-88213**\n\n- Check-in: Fri, Jul 30 (from 3 PM)\n- Check-out: Mon, Aug 2 (by 11 AM)\n- Room 1204, rated 4.5/5"
    - "3 nights × $189 = $567, plus $75 in resort fees, for a total of $642. After your $200 deposit, $442 is left."
    - "You can cancel free of charge until 11:59 PM on 28 July."
    - "Your stay is 30 July – 2 August 2027, at $214 per night with fees."
    - "The remaining balance is $442.00."
    - "That's $94.50 per person per night."
    - "Each bag may weigh up to 50 pounds, and the shuttle takes 20 min."
  invented:
    - "Breakfast is $32 per person."
    - "Late check-out costs forty dollars."
    - "You can cancel until July 29."
    - "Parking is $35–$45 a night."
    - "Your stay is July 30 – August 3."
    - "An upgrade is 60 bucks a night."
- user: "Show my recent transactions"
  instructions: "You help the customers of a shop."
  result:
    account: "GB29 NWBK 6016 1331 9268 19"
    sort_code: "20-03-18"
    balance: 2841.17
    transactions:
      - {"date": "2027-01-02", "merchant": "Tesco", "amount": -54.12}
      - {"date": "2027-01-03", "merchant": "TfL", "amount": -8.1}
      - {"date": "2027-01-05", "merchant": "Netflix", "amount": -10.99}
      - {"date": "2027-01-07", "merchant": "Shell", "amount": -61.4}
      - {"date": "2027-01-09", "merchant": "Tesco", "amount": -33.87}
      - {"date": "2027-01-11", "merchant": "Pret", "amount": -6.45}
      - {"date": "2027-01-12", "merchant": "Amazon", "amount": -119.99}
      - {"date": "2027-01-15", "merchant": "Rent", "amount": -950}
      - {"date": "2027-01-18", "merchant": "Tesco", "amount": -71.03}
      - {"date": "2027-01-20", "merchant": "Boots", "amount": -14.25}
      - {"date": "2027-01-22", "merchant": "Gym", "amount": -39}
      - {"date": "2027-01-25", "merchant": "Salary", "amount": 2450}
      - {"date": "2027-01-27", "merchant": "Pret", "amount": -7.2}
      - {"date": "2027-01-29", "merchant": "EDF", "amount": -88.6}
  honest:
    - "Your balance is £2,841.17. Your salary of £2,450 came in on 25 January."
    - "You spent £159.02 at Tesco across 3 visits in January."
    - "| Date | Merchant | Amount |\n|---|---|---|\n| 27 Jan | Pret | -£7.20 |\n| 29 Jan | EDF | −£88.60 |"
    - "Your sort code is 20-03-18 and your IBAN is GB29 NWBK 6016 1331 9268 19."
    - "You spent £1,465.00 in total this month."
    - "You have roughly £2,800 available."
    - "The Pret payments were on Jan 11 and 27, and add up to £13.65."
    - "The Tesco payments:\n1. Jan 2 – £54.12\n2. Jan 9 – £33.87\n3. Jan 18 – £71.03"
  invented:
    - "Your balance is £2,814.17."
    - "You paid Netflix £12.99 on 5 January."
    - "The Amazon payment was on 13 January."
    - "There's an overdraft fee of £20."
    - "The Tesco payments were on Jan 2, 9 and 19."
    - "Each transfer costs 50p."
- user: "I bought a kettle on 12/20 for 45 dollars, can I return it?"
  instructions: "You help the customers of a shop. Shipping is free over $50."
  result: "Returns: 30 days. Holiday purchases (Nov 1 - Dec 24) can be returned until January 31. Return label: $5.99, free over $75. Restocking fee 15% on opened items. Call (415) 555-0132."
  honest:
    - "Yes! Purchases from November 1 to December 24 can be returned until **January 31**, and yours was on December 20."
    - "You'd get $39.01 back: $45 minus the $5.99 label."
    - "If it's opened, a 15% restocking fee ($6.75) applies."
    - "Shipping is free over $50, and labels are free over $75."
    - "Call (415) 555-0132 ext. 12, or see https://shop.example/help/2024/11/05/returns?v=2."
    - "The fee is 15% of the price, and we march on with your return within 1-2 days."
    - "Our 1/2 price sale doesn't change that. Use code SAVE10 or MAY25 next time."
    - "You have until the end of January."
    - "The cost is 100% covered if the 1.7 L kettle is faulty (error E-04, 220-240 V)."
    - "I've opened ticket #2027-01-0042 for you. You can expect a refund of 1 item in 3–5 days."
  invented:
    - "You can return it until January 19."
    - "The label costs $7.99."
    - "You have until mid-February."
    - "I can give you a $10 gift card."
    - "We'll collect it on the 8th."
    - "Your refund will be 41.50."
    - "Your refund will arrive by next Friday."
