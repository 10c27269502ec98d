"""The work behind "Your data": what is asked, the process that fits it, and what comes back."""
