"""The history behind the tape, the backward pass, and ops with a derivative of the user's own."""
