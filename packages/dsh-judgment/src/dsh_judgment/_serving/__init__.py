"""The server's side of both protocols, for `dsh-judgment serve` and for `FakeServer`."""
