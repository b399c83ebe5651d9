"""What people and other tools read: terminal, viewer and exports."""
