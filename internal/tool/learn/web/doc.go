// Command web is the course as a static site, which scripts/site assembles.
//
// Built for WebAssembly, it is the engine that site.js calls for each page.
// Built for any other system, it prints the site's index.html.
package main
