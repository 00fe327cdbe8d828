"""A party's keys, and the card that tells partners their public halves."""
