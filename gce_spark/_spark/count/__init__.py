"""The engines that count values and pairs."""
