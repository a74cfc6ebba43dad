"""Running applications: composing them into flows, and everything that follows a published period."""
