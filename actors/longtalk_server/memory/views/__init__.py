"""What callers are shown of memory: its tiers, verdicts on messages, and audits."""
