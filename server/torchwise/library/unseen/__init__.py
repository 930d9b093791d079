"""What we make of code whose caller we cannot see."""
