"""From a call to a plan: arguments, guards, and the state that a plan reads and writes."""
