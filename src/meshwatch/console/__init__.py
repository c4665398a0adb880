"""The probe console: one message at a time, by hand, with no screen of its own."""
