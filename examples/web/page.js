// Loads a model, runs it and trains it through the C API of <engine/engine.h>.
import createEngine from './engine.js';

const POINTS = 256, GRID = 60, STEPS = 1000, STEPS_PER_FRAME = 10;
const ENGINE_INT32 = 3, ENGINE_FLOAT32 = 11;
const COLOURS = ['#1f77b4', '#e8710a'];
const element = (id) => document.getElementById(id);

const engine = await createEngine();
const result = engine._malloc(8);  // for out-parameters

function call(name, ...args) {
  if (engine[`_engine_${name}`](...args) !== 0) throw new Error(engine.UTF8ToString(engine._engine_last_error()));
}

function make(name, ...args) {
  call(name, ...args, result);
  return engine.getValue(result, '*');
}

// An engine_tensor of 4-byte elements, in the module's memory. A view of that ends when the memory grows.
function tensor(dtype, shape, values = []) {
  const count = shape.reduce((a, b) => a * b);
  const [address, sizes, data] = [16, 8 * shape.length, 4 * count].map((bytes) => engine._malloc(bytes));
  const heap = () => (dtype === ENGINE_FLOAT32 ? engine.HEAPF32 : engine.HEAP32);
  engine.HEAP64.set(shape.map(BigInt), sizes / 8);
  engine.HEAP32.set([data, dtype, shape.length, sizes], address / 4);
  heap().set(values, data / 4);
  return {address, elements: () => heap().subarray(data / 4, data / 4 + count)};
}

const labels = Array.from({length: POINTS}, (_, i) => i % 2);
const spirals = labels.map((label, i) => {
  const radius = 0.1 + 0.85 * i / POINTS, angle = 11 * radius + Math.PI * label;
  return [radius * Math.cos(angle), radius * Math.sin(angle)];
});
const cells = Array.from({length: GRID * GRID}, (_, i) =>
  [i % GRID, Math.floor(i / GRID)].map((cell) => (2 * cell + 1) / GRID - 1));

const points = tensor(ENGINE_FLOAT32, [POINTS, 2], spirals.flat());
const classes = tensor(ENGINE_INT32, [POINTS], labels);
const everywhere = tensor(ENGINE_FLOAT32, [POINTS + cells.length, 2], [...spirals, ...cells].flat());
const scores = tensor(ENGINE_FLOAT32, [POINTS + cells.length, 2]);

// The probability of the second class, for the points and then for the cells.
function predict(trainer) {
  const model = make('trainer_model', trainer), session = make('session_create', model);
  call('session_run', session, everywhere.address, 1, scores.address, 1);
  engine._engine_session_free(session);
  engine._engine_model_free(model);
  const logits = scores.elements();
  return Array.from({length: logits.length / 2}, (_, i) => 1 / (1 + Math.exp(logits[2 * i] - logits[2 * i + 1])));
}

function drawPlane(probabilities) {
  const pen = element('plane').getContext('2d'), side = pen.canvas.width, cell = side / GRID;
  pen.clearRect(0, 0, side, side);
  probabilities.slice(POINTS).forEach((p, i) => {
    pen.globalAlpha = 0.6 * Math.abs(p - 0.5);
    pen.fillStyle = COLOURS[Math.round(p)];
    pen.fillRect(i % GRID * cell, Math.floor(i / GRID) * cell, cell, cell);
  });
  pen.globalAlpha = 1;
  spirals.forEach(([x, y], i) => {
    pen.fillStyle = COLOURS[labels[i]];
    pen.beginPath();
    pen.arc((x + 1) * side / 2, (y + 1) * side / 2, 3, 0, 2 * Math.PI);
    pen.fill();
  });
}

function drawCurve(losses) {
  const pen = element('curve').getContext('2d'), {width, height} = pen.canvas, left = 66, margin = 24;
  const x = (step) => left + (width - left - margin) * step / STEPS;
  const y = (loss) => margin + (height - 2.5 * margin) * Math.min(-Math.log10(loss) / 5, 1);
  pen.reset();
  pen.font = '13px system-ui';
  for (const loss of [1, 0.1, 0.01, 0.001, 0.0001, 0.00001]) {
    pen.fillStyle = '#eee';
    pen.fillRect(left, y(loss), x(STEPS) - left, 1);
    pen.fillStyle = '#555';
    pen.fillText(loss, 8, y(loss) + 4);
  }
  pen.textAlign = 'center';
  for (let step = 0; step <= STEPS; step += STEPS / 5) pen.fillText(step, x(step), height - 12);
  losses.forEach((loss, step) => pen.lineTo(x(step), y(loss)));
  pen.strokeStyle = COLOURS[0];
  pen.lineWidth = 2;
  pen.stroke();
}

const [path, loss, optimizer] = ['model.onnx', 'cross_entropy', 'adam'].map((text) => engine.stringToNewUTF8(text));

async function train(model) {
  element('again').disabled = true;
  const trainer = make('trainer_create', model, loss, optimizer, 0.005), losses = [];
  while (losses.length < STEPS) {
    for (let step = 0; step < STEPS_PER_FRAME; ++step) {
      call('trainer_step', trainer, points.address, 1, classes.address, result);
      losses.push(engine.getValue(result, 'double'));
    }
    const probabilities = predict(trainer);
    const right = labels.filter((label, i) => Math.round(probabilities[i]) === label).length;
    drawPlane(probabilities);
    drawCurve(losses);
    element('status').textContent =
      `Step ${losses.length} of ${STEPS}: loss ${losses.at(-1).toFixed(4)}, ${right} of ${POINTS} points right`;
    await new Promise((resume) => setTimeout(resume));  // lets the browser paint
  }
  engine._engine_trainer_free(trainer);
  element('again').disabled = false;
}

const report = (error) => { element('status').textContent = `Failed: ${error.message}`; };
try {
  const response = await fetch('model.onnx');
  if (!response.ok) throw new Error(`model.onnx: ${response.statusText}`);
  engine.FS.writeFile('model.onnx', new Uint8Array(await response.arrayBuffer()));
  const model = make('model_load', path, 1);
  element('again').onclick = () => train(model).catch(report);
  await train(model);
} catch (error) {
  report(error);
}
