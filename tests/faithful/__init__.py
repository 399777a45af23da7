"""Every route gives the serial result, or says why it does not."""
