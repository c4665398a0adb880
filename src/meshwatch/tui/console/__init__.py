"""The probe console's screen."""
