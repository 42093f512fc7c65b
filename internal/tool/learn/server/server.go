// Package server puts the course on HTTP. It is apart from package learn so
// that the engine for the browser carries no HTTP code.
package server

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/gorxe/gorxe/internal/tool/learn"
)

// Handler serves each lesson at /NAME.
func Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /"+learn.ScriptName, serveScript)
	mux.HandleFunc("GET /", serve)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isLoopback(r.Host) { // a web site can point a name of its own at 127.0.0.1
			http.Error(w, "open this page as localhost or 127.0.0.1", http.StatusForbidden)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func isLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}

func serveScript(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/javascript; charset=utf-8")
	_, _ = w.Write(learn.Script) // the browser has gone away
}

func serve(w http.ResponseWriter, r *http.Request) {
	reply := learn.Served.Get(strings.TrimPrefix(r.URL.Path, "/"), r.URL.RawQuery)
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if reply.Filename != "" {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Disposition", "attachment; filename="+reply.Filename)
	}
	w.WriteHeader(status(reply.Err))
	_, _ = w.Write(reply.Body) // the browser has gone away
}

func status(err error) int {
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, learn.ErrNoPage):
		return http.StatusNotFound
	case errors.As(err, new(*learn.SettingError)):
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}
