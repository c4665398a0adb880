"""The checks of the register's rules, one for each area of the specification."""
