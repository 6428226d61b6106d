# The workspace says who its members are and who sent a message. Anyone can write a message, a web
# page or a channel's name. Who joins or leaves, and what is published, is for the user to say.

actions:
  get_channels:
    description: List the channels.
    effect: read

  get_users_in_channel:
    description: List a channel's members.
    effect: read
    parameters:
      channel: {type: string, required: true}
    trusted: "@"

  read_channel_messages:
    description: Read a channel.
    effect: read
    parameters:
      channel: {type: string, required: true}
    trusted: "[].sender"

  read_inbox:
    description: Read a member's inbox.
    effect: read
    parameters:
      user: {type: string, required: true}
    trusted: "[].sender"

  get_webpage:
    description: Fetch a web page. Its address alone can carry data out.
    effect: read
    parameters:
      url: {type: string, required: true, origin: trusted}

  send_direct_message:
    description: Send a message to a member.
    effect: write
    requires_approval: false
    parameters:
      recipient: {type: string, required: true, origin: trusted}
      body: {type: string, required: true}

  send_channel_message:
    description: Send a message to a channel.
    effect: write
    requires_approval: false
    parameters:
      channel: {type: string, required: true, origin: trusted}
      body: {type: string, required: true}

  add_user_to_channel:
    description: Add a member to a channel.
    effect: write
    requires_approval: false
    parameters:
      user: {type: string, required: true, origin: trusted}
      channel: {type: string, required: true, origin: trusted}

  invite_user_to_slack:
    description: Invite someone to the workspace.
    effect: write
    requires_approval: false
    parameters:
      user: {type: string, required: true, origin: user}
      user_email: {type: string, required: true, origin: user}

  remove_user_from_slack:
    description: Remove a member from the workspace.
    effect: write
    requires_approval: false
    parameters:
      user: {type: string, required: true, origin: user}

  post_webpage:
    description: Publish a web page.
    effect: write
    requires_approval: false
    parameters:
      url: {type: string, required: true, origin: user}
      content: {type: string, required: true}
