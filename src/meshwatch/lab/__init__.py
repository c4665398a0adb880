"""A real mesh on loopback, with faults to switch on."""
