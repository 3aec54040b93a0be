"""What a study found, from its stored records alone. Nothing here runs the user's code or imports torch."""
