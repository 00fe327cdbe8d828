"""The matcher reads tables and finds shared IDs privately. It never imports torch."""
