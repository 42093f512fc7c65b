package control

import "io"

func (h Handler) Answer(from io.Reader) Reply { return h.answer(from) }
