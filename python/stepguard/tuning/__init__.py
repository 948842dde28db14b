"""What `stepguard tune` tries, and how it draws the result. Nothing here is public."""
