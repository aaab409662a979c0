package store

import (
	"time"

	"github.com/tillhook/tillhook"
)

// VolumeQuery divides time into Buckets of one Width, starting at From.
type VolumeQuery struct {
	// Environment is required.
	Environment tillhook.Environment
	From        time.Time
	Width       time.Duration
	Buckets     int
	// Cap is the most records, of either environment, to read for each bucket. The default is 500.
	Cap int
}

// Volume is how many events were first received, and how many operations
// enqueued, in each bucket. It covers all tenants, as no index tells them apart.
type Volume struct {
	Events     []Bucket `json:"events"`
	Operations []Bucket `json:"operations"`
}

// Bucket is the records of one stretch of time.
type Bucket struct {
	From  time.Time `json:"from"`
	Count int       `json:"count"`
	// Capped means that there may be more.
	Capped bool `json:"capped"`
}
