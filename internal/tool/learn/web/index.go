//go:build !js

package main

import (
	"log"
	"os"

	"github.com/gorxe/gorxe/internal/tool/learn"
)

func main() {
	index := learn.Index("wasm_exec.js", "site.js")
	if index.Err != nil {
		log.Fatal(index.Err)
	}
	if _, err := os.Stdout.Write(index.Body); err != nil {
		log.Fatal(err)
	}
}
