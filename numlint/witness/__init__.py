"""What confirmation and the live tools share: adversarial values, and how to print them."""
