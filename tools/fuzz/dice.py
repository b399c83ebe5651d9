"""Turns a fuzzer's bytes into choices."""


class Dice:
    """Gives zeros when its bytes are used up, so the first choice of each kind should be the harmless one."""

    def __init__(self, data):
        self._data, self._at = data, 0

    def __bool__(self):
        return self._at < len(self._data)

    def below(self, bound):
        size = ((bound - 1).bit_length() + 7) // 8
        self._at += size
        return int.from_bytes(self._data[self._at - size : self._at], "little") % bound

    def pick(self, choices):
        return choices[self.below(len(choices))]

    def rarely(self):
        return self.below(256) >= 232

    def reorder(self, items):
        """Drops, repeats, swaps or reverses some of the list's items, or cuts its end off."""
        if not items:
            return
        first, second = self.below(len(items)), self.below(len(items))
        run = slice(first, first + self.pick([1, 1, 2, 8, 40]))
        match self.below(8):
            case 0 | 1 | 2:
                del items[run]
            case 3 | 4:
                items[second:second] = items[run]
            case 5:
                items[first], items[second] = items[second], items[first]
            case 6:
                items[run] = items[run][::-1]
            case 7:
                del items[max(first, second) :]
