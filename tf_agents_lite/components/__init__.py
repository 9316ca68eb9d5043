"""Parts of an update that agents compose."""
