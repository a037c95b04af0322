"""What engines return: frozen records with summaries and plots."""
