"""What values a tensor can take, and what a target's arithmetic makes of them."""
