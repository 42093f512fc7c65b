package main

import (
	"bytes"
	"syscall/js"

	"github.com/gorxe/gorxe/internal/tool/learn"
)

func main() {
	js.Global().Set("gorxe", map[string]any{
		// get(query)
		"get": export(func(args []js.Value) learn.Reply { return learn.Static.Get("", args[0].String()) }),
		// analyze(filename, Uint8Array)
		"analyze": export(func(args []js.Value) learn.Reply {
			capture := make([]byte, args[1].Length())
			js.CopyBytesToGo(capture, args[1])
			return learn.Static.Analyze(args[0].String(), bytes.NewReader(capture))
		}),
	})
	select {} // the functions last only as long as the program
}

// export makes a function for JavaScript, which returns {body: Uint8Array, filename: string}.
func export(f func([]js.Value) learn.Reply) js.Func {
	return js.FuncOf(func(_ js.Value, args []js.Value) any {
		reply := f(args)
		body := js.Global().Get("Uint8Array").New(len(reply.Body))
		js.CopyBytesToJS(body, reply.Body)
		return map[string]any{"body": body, "filename": reply.Filename}
	})
}
