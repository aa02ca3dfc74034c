"""Rules for the symptoms and facts that a log gives."""
