"""The named data sets and their readers, ID/OOD settings and corruptions."""
