// Command web is the course as a static site, which scripts/site assembles.
//
// Built for WebAssembly, it is the engine that site.js calls for each page.
// Built for any other system, it writes the site's pages and scripts to the
// folder that it is given, and prints the figures that the engine is built with.
package main
