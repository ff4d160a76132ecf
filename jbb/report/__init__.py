"""Results as pictures, and as a page to send to a colleague."""
