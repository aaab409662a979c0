// Package reconcile compares Tillhook's records with the provider's, and gives
// evidence of what happened.
//
// A [Reconciler] is a scheduled job. It recovers the events whose webhooks never
// came, and keeps a [Finding] for each thing that does not add up, until it heals
// or someone closes it. What it could not read is [Inconclusive], never clean.
//
// The rest are plain functions over a store, which any process may call. [Find]
// turns an id from a customer or a dashboard into an order, [Explain] tells that
// order's story, and [Manifest] exports every delivery with all that followed
// from it. None of them returns a payload, a parameter or a result.
package reconcile
