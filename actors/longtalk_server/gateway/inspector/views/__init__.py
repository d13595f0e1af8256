"""What the page reads, as JSON. Unlike the contract's calls, these views may change with any release."""
