"""The analyses that a consortium publishes. Like a release, each is made from secure sums alone, under one ε."""
