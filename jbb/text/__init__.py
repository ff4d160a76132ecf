"""What jbb says: numbers as text, verdicts, findings and notes."""
