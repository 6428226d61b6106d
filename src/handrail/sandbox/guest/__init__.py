"""Code for the fork server and its children. The host never imports these Linux-only modules."""
