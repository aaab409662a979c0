package main

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
)

// sdk is OpenTelemetry as a host runs it, short of the network. The zero value is none.
type sdk struct {
	tracers trace.TracerProvider
	meters  metric.MeterProvider
	stop    func() error
}

// startSDK samples 1% of traces, and collects the metrics every second.
func startSDK() sdk {
	tracers := sdktrace.NewTracerProvider(
		sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0.01))), sdktrace.WithBatcher(tracetest.NewNoopExporter()))
	reader := sdkmetric.NewManualReader()
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for tick := time.Tick(time.Second); ctx.Err() == nil; <-tick {
			_ = reader.Collect(ctx, new(metricdata.ResourceMetrics))
		}
	}()
	return sdk{tracers, meters, func() error {
		defer cancel()
		return errors.Join(tracers.Shutdown(ctx), meters.Shutdown(ctx))
	}}
}
