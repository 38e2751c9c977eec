import { Suspense } from 'react';

export const dynamic = 'force-dynamic';

async function Stock() {
  await new Promise((resolve) => setTimeout(resolve, 100));
  return <p>In stock at {new Date().toISOString()}</p>;
}

// The page is streamed: its shell first, and the stock 100 ms later.
export default function Page() {
  return (
    <Suspense fallback={<p>Looking</p>}>
      <Stock />
    </Suspense>
  );
}
