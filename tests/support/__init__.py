"""What several test files share: helpers, tables of cases and generators of programs."""
