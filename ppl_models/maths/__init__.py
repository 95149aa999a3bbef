"""Array mathematics shared by guides and engines."""
