"""The built-in interfaces. They use nothing that a plug-in could not."""
