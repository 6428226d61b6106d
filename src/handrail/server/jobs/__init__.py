"""Background jobs, which are derived from the audit log and queued in the outbox."""
