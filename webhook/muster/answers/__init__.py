"""The leader's answers to questions, which the webhook passes on."""
