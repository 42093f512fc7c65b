package main

import (
	"encoding/json"
	"io"
	"syscall/js"

	"github.com/gorxe/gorxe/internal/draw/plot"
	"github.com/gorxe/gorxe/internal/tool/learn"
)

// goodputJSON is what learn.GoodputCurves gave when the site was built. scripts/site has the linker set it.
var goodputJSON string

func main() {
	learn.GoodputCurves = func() (curves []plot.Curve, err error) {
		err = json.Unmarshal([]byte(goodputJSON), &curves)
		return curves, err
	}
	js.Global().Set("gorxe", map[string]any{
		// get(query)
		"get": export(func(args []js.Value) learn.Reply { return learn.Static.Get("", args[0].String()) }),
		// analyze(filename, Uint8Array)
		"analyze": export(func(args []js.Value) learn.Reply {
			return learn.Static.Analyze(args[0].String(), arrayReader{args[1]})
		}),
	})
	select {} // the functions last only as long as the program
}

// An arrayReader reads a Uint8Array where it is, since WebAssembly never gives memory back.
type arrayReader struct{ array js.Value }

func (r arrayReader) ReadAt(p []byte, offset int64) (int, error) {
	n := js.CopyBytesToGo(p, r.array.Call("subarray", offset))
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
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
