"""Pure decisions about runs and workers, and the one asyncio loop that drives them."""
