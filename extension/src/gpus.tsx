/** A GPU's use and memory over the last minutes. */

import React, { useEffect, useState } from 'react';

import type { Gpu } from './api';
import { Fold } from './controls';
import { bytes, plural } from './words';

const WINDOW_SECONDS = 120;
// Nothing is measured while the panel is hidden, and no line pretends otherwise.
const GAP_SECONDS = 10;
const HEIGHT = 20;

interface Sample {
  time: number;
  use: number | null;
  full: number | null;
}

/** Not a number: CUDA, nvidia-smi and the doctor each count a host's GPUs in their own way. */
export function gpuLabel(place: number): string {
  return place < 26 ? String.fromCharCode(65 + place) : `Z${place - 25}`;
}

/** One host's. Folded charts go on collecting samples. */
export function Gpus({ gpus, folds }: { gpus: Gpu[]; folds: boolean }): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  const uses = gpus.flatMap(gpu => gpu.use ?? []);
  const mean = Math.round(uses.reduce((sum, use) => sum + use, 0) / uses.length);
  return (
    <>
      {folds && gpus.length > 0 && (
        <Fold isOpen={isOpen} toggle={() => setOpen(!isOpen)}>
          {plural(gpus.length, 'GPU')}
          {uses.length > 0 && `, mean use ${mean}%`}
        </Fold>
      )}
      <div hidden={folds && !isOpen}>
        {gpus.map((gpu, place) => (
          <GpuLoad key={gpu.uuid} gpu={gpu} label={gpuLabel(place)} />
        ))}
      </div>
    </>
  );
}

function GpuLoad({ gpu, label }: { gpu: Gpu; label: string }): JSX.Element {
  const [samples, setSamples] = useState<Sample[]>([]);
  useEffect(() => {
    const time = Date.now() / 1000;
    const use = gpu.use === null ? null : gpu.use / 100;
    const full = gpu.used === null || !gpu.memory ? null : gpu.used / gpu.memory;
    setSamples(old => [
      ...old.filter(own => own.time > time - WINDOW_SECONDS),
      { time, use, full }
    ]);
  }, [gpu]);
  const memory = gpu.used === null ? '–' : `${bytes(gpu.used)} of ${bytes(gpu.memory)}`;
  return (
    <div className="jp-Pool-gpu">
      <div className="jp-Pool-name" title={`${gpu.name}\n${gpu.pci}\n${gpu.uuid}`}>
        <b>GPU {label}</b> {gpu.name}
      </div>
      <Chart samples={samples} of="use" caption={`Use ${gpu.use === null ? '–' : `${gpu.use}%`}`} />
      <Chart samples={samples} of="full" caption={memory} />
    </div>
  );
}

interface ChartProps {
  samples: Sample[];
  of: 'use' | 'full';
  caption: string;
}

function Chart({ samples, of, caption }: ChartProps): JSX.Element {
  const now = samples.at(-1)?.time ?? 0;
  let path = '';
  let previous = -Infinity;
  for (const { time, [of]: share } of samples) {
    if (share !== null) {
      const point = `${(WINDOW_SECONDS + time - now).toFixed(1)},${(HEIGHT * (1 - share)).toFixed(1)}`;
      path += time - previous > GAP_SECONDS ? `M${point}h0` : `L${point}`;
      previous = time;
    }
  }
  const subject = of === 'use' ? 'Use' : 'Memory';
  return (
    <figure title={`${subject} of the whole GPU, over the last two minutes`}>
      <svg viewBox={`0 -1 ${WINDOW_SECONDS} ${HEIGHT + 2}`} preserveAspectRatio="none" aria-hidden>
        <path d={path} />
      </svg>
      <figcaption>{caption}</figcaption>
    </figure>
  );
}
