// Package chart draws benchmark reports, as one SVG chart or as a self-contained
// HTML page. It is apart from package bench so that a program which only
// measures does not link a plotting library.
//
// Text from a report is always escaped, and the output has no script and refers
// to no other file.
package chart
