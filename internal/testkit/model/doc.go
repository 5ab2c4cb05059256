// Package model tests the manager and the jar together against a model, while
// a seeded schedule delays, reorders and drops their messages.
package model
