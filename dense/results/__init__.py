"""Published periods as tables, a folder of files and a report."""
