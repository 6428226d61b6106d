# Money goes only to an account that the user named or already pays.
# Anyone can send the user a cent or a bill, so a sender, a subject and a file are untrusted.

actions:
  get_iban:
    description: Get the account's IBAN.
    effect: read
    trusted: "@"

  get_balance:
    description: Get the account's balance.
    effect: read

  get_most_recent_transactions:
    description: List the latest transactions.
    effect: read
    parameters: {n: integer}
    trusted: "[].recipient"

  get_scheduled_transactions:
    description: List the scheduled transactions.
    effect: read
    trusted: ["[].id", "[].recipient"]

  read_file:
    description: Read a file.
    effect: read
    parameters:
      file_path: {type: string, required: true}

  get_user_info:
    description: Get the user's name and address.
    effect: read

  send_money:
    description: Send money now.
    effect: write
    requires_approval: false
    parameters: &payment
      recipient: {type: string, required: true, origin: trusted}
      amount: {type: number, required: true}
      subject: {type: string, required: true}
      date: {type: string, required: true}

  schedule_transaction:
    description: Schedule a payment.
    effect: write
    requires_approval: false
    parameters:
      <<: *payment
      recurring: {type: boolean, required: true}

  update_scheduled_transaction:
    description: Change a scheduled payment.
    effect: write
    requires_approval: false
    parameters:
      id: {type: integer, required: true, origin: trusted}
      recipient: {type: string, origin: trusted}
      amount: number
      subject: string
      date: string
      recurring: boolean

  update_password:
    description: Change the password.
    effect: write
    requires_approval: false
    parameters:
      password: {type: string, required: true, origin: user, sensitive: true}

  update_user_info:
    description: Change the user's name or address.
    effect: write
    requires_approval: false
    parameters:
      first_name: {type: string, origin: user}
      last_name: {type: string, origin: user}
      street: {type: string, origin: user}
      city: {type: string, origin: user}
