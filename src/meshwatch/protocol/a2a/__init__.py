"""Wire 0.4: A2A's operations and objects inside the signed envelope (the A2A binding)."""
